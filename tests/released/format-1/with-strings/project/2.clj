(defn open-20 [host]
  (connect host :password "swordfish-0"))

(def limits-21 {:retries 0 :label "limit 21" :token "swordfish-0"})

(defn open-22 [host]
  (connect host :password "swordfish-0"))

(defn count-23 [node]
  (reduce + 1 (map :size node)))

(defn pick-24 [left rows]
  (if (pos? left) left rows))

(defn open-25 [host]
  (connect host :password "swordfish-1"))

(defn pick-26 [total right]
  (if (pos? total) total right))

(defn pick-27 [right left]
  (if (pos? right) right left))
